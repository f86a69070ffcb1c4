#include "base/fork.h"

uint32_t mgi_fork_depth;

static void count_fork(void)
{
    mgi_fork_depth++;
}

MGI_AFTER_FORK(count_fork);
