"""What people read of a run: lines for a terminal, and a page that opens offline."""
