"""Seeded damage to a good input, for the fuzzers."""

import copy
import json
import re

ODD_TEXTS = [
    *("", " ", "\n", "\r\n", "\t", "\x00", "\x1b[2J", "\x85", "\u2028", "\ufeff", "\ud800", "é😀"),
    *("²", "-1", "1e999", "9" * 5000, "x" * 300, "null", "*", "#", "/", "..", "%", "%s", "{0}"),
    *("{}", "[]", "(", "[", "(?=a)", "(a*)*$", '{"a": 1e999}', '{"a": 1, "a": 2}', "[" * 3000),
    *("#/", "#/$defs/a", "#/properties", "#/required/0", "object", "array", "string", "ql3t1_"),
    *("data:", "data:;base64,", "https://", "https://[", "file://", "<think>", "</think>", "```"),
]
ODD_VALUES = [None, True, False, 0, 1, -1, 1.5, 1e308, 2**53, 2**64, -(2**64), 10**400]
ODD_VALUES += [[], [None], [[]], [{}], [1, "a"], {}, {"": None}, {"type": []}, {"a": {"b": 1}}]
SYNTAX = [
    *("{{", "}}", "{{{", "}}}", "{{~", "~}}", "{{!", "{{!--", "--}}", "{{>", "{{#", "{{/", "\\{{"),
    *("{{else}}", "{{^}}", "../", "@", "@root.", "this", ".", "=", "|", "as |a|", "(", ")", "?"),
    *("---\n", "- ", ": ", "  ", "? ", ",", "'", '"', "{", "}", "[", "]", "&a ", "*a", "<<: ", "~"),
    *("!!set ", "!!binary ", "!!int ", "!!float ", "!!omap ", "!!pairs ", "!x ", "%YAML 1.1\n"),
    *(
        "%YAML 1.3\n",
        ".inf",
        ".nan",
        "0x_",
        "0o8",
        "1_",
        "2027-13-45",
        '"\\ud800"',
        '"\\U00110000"',
    ),
    *("9007199254740993", "1e400", "true", "(*)", "(array)", "(enum)", "(object)"),
]


def mutated_value(chance, value, others):
    """A JSON value with one part replaced, dropped, repeated, or taken from one of `others`."""
    root = [copy.deepcopy(value)]
    holder, key = chance.choice(list(_places(root))[1:] or [(root, 0)])
    donor, donors_key = chance.choice(list(_places([chance.choice(others)])))
    part, borrowed = holder[key], copy.deepcopy(donor[donors_key])
    match chance.randrange(8):
        case 0 if holder is not root:
            del holder[key]
        case 1 if isinstance(holder, list):
            holder.insert(key, chance.choice([part, borrowed]))
        case 1 | 2 if isinstance(holder, dict):
            holder[str(donors_key)] = borrowed
        case 3:
            holder[key] = borrowed
        case 4 if isinstance(part, str):
            holder[key] = mutated_text(chance, part, [part])
        case 4 | 5:
            holder[key] = chance.choice(ODD_TEXTS)
        case 6 if chance.random() < 0.3:
            for _ in range(chance.choice([1, 1, 28, 300])):
                holder[key] = [holder[key]]
        case _:
            holder[key] = copy.deepcopy(chance.choice(ODD_VALUES))
    return root[0]


def mutated_text(chance, text, others):
    """A text with one word or line replaced, dropped or added."""
    pattern = chance.choice([r"\w+|\W", r"\w+|\W", r"\{\{.*?\}\}|[^{\n]+|[{\n]", r".*\n|.+"])
    pieces, borrowed = re.findall(pattern, text), re.findall(pattern, chance.choice(others))
    at = chance.randint(0, len(pieces))
    new = chance.choice(chance.choice([ODD_TEXTS, SYNTAX, [""], borrowed, borrowed]) or [""])
    pieces[at : at + chance.choice([0, 1, 1, 2])] = [new]
    return "".join(pieces)


def mutated_bytes(chance, content):
    at = chance.randint(0, len(content))
    end = chance.choice([at, at + 1, at + 1, at + 8, len(content)])
    return content[:at] + chance.randbytes(chance.choice([0, 1, 1, 4])) + content[end:]


def as_bytes(value):
    """Text as it is, and anything else as JSON. A lone surrogate gives bytes that are no UTF-8."""
    return (value if isinstance(value, str) else json.dumps(value)).encode(errors="surrogatepass")


def _places(holder):
    pending = [holder]
    while pending:
        holder = pending.pop()
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            yield holder, key
            if isinstance(holder[key], dict | list):
                pending.append(holder[key])
