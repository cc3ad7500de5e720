"""The engine that compiles a graph to machine code for this processor, through LLVM."""
