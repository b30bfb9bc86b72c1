"""Two-sample and goodness-of-fit Bayes factors, and a test of a regression's error density."""
