"""`eddyrec reproduce`: each paper's claim, put to the test with the code that serves. One module for each paper."""
