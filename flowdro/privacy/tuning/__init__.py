"""One private model, with its tuning and an estimate of its error, all within one ε."""
