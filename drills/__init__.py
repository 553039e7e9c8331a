"""Drills: the real product under real faults, judged from the outside."""
