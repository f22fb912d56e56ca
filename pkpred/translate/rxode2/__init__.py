"""What is particular to the models of rxode2 and nlmixr2 belongs here."""
