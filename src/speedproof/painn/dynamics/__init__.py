"""Moving atoms with a model's forces: molecular dynamics and relaxation."""
