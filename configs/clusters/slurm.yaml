# One core for each task, in the cluster's default partition.
time: 60
memory: 4G
