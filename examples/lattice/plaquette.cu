/* The same program, on a GPU. */
#include "plaquette.c" // NOLINT(bugprone-suspicious-include)
