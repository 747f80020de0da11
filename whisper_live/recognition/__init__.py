"""What all models share: requests and hypotheses, languages, and the rules of text."""
