"""What a run leaves behind: its folder, its curves, its figures and its report."""
