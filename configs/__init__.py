"""The presets of each job, as `<job>/<preset>.yaml`."""
