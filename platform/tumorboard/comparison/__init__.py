"""Two studies of one patient, lesion by lesion."""
