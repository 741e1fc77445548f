# This machine: a task on each GPU, or else on each core.
scheduler: local
