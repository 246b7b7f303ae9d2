"""How values and files are read as columns or objects, and written back."""
