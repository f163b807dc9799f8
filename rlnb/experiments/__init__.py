"""Many runs at once, and their comparison."""
