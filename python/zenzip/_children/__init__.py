"""Child processes: starting and supervising them, and the parts that run inside one."""
