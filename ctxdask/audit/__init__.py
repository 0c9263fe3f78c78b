"""Find wrong and missing annotations by asking what each box should be, given everything but its label."""
