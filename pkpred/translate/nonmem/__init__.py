"""What is particular to NONMEM's control streams, with their estimates and data files, belongs here."""
