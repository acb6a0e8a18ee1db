"""From the text of a formula to a list of basic operations. No text is ever evaluated."""
