"""From a plan to LLVM's intermediate representation, as text."""
