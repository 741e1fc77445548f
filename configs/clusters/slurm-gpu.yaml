# One GPU for each task, in the cluster's default partition.
time: 240
gpus: 1
cpus: 4
memory: 16G
