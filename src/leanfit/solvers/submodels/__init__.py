"""Maximum-likelihood fits of many subsets of the columns, and searches among them."""
