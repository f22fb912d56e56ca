"""What is particular to the models of mrgsolve, and to the conventions of mapbayr, belongs here."""
