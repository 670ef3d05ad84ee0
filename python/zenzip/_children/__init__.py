"""Child processes: starting and supervising them, and the parts that run inside one."""

# A signal that is sent to a whole service reaches a child and its parent within this many seconds.
SAME_STOP = 1.0
