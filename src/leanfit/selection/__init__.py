"""Selection with error control: stable terms, knockoffs, and the controls of one effect."""
