"""The states: partial statistics that merge in any order. No I/O and no mrjob."""
