"""`make demo`: both methods, trained briefly on built-in data through their own commands."""
