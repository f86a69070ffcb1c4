/* The same program, on a GPU. */
#include "heat.c" // NOLINT(bugprone-suspicious-include)
