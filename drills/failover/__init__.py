"""The failover drill: two replicas on a primary and its standby, through partitions and a crash."""
