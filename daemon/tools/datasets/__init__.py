"""What `train`, `eval` and `measure` share: reading examples, scoring and reports."""
