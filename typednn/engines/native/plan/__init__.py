"""From a graph to a schedule of loop nests. Nothing here knows of LLVM."""
