"""What training and auditing both fit to rows: gradient steps, linear classifiers and missing groups."""
