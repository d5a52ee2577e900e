"""The two pose estimation methods, and the prior, rules and selection that they share."""
