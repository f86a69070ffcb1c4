/* Every process that this one has started, directly or not. */
#ifndef MGI_TOOLS_DESCENDANTS_H
#define MGI_TOOLS_DESCENDANTS_H

/*
 * Signals all descendants, and continues any that are stopped. Returns how many were signalled, or
 * -1 if /proc does not show them. Orphans are found only if this process is a subreaper.
 */
int signal_descendants(int number);

#endif
