"""The public functions: read the input, call the packages below, write the result and its report."""
