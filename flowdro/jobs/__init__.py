"""The jobs: a typed config goes in, and a run folder or a file comes out."""
