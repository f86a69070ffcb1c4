/* Small blocks that are kept for reuse, so that steady traffic allocates nothing. Zero is empty. */
#ifndef MGI_BASE_SCRAPS_H
#define MGI_BASE_SCRAPS_H

#include <stddef.h>

#define MGI_SCRAP_CLASSES 10

typedef struct mgi_scraps {
    struct mgi_scrap *spare[MGI_SCRAP_CLASSES];
    size_t spare_bytes;
} mgi_scraps_t;

/* As malloc() and free(). */
void *mgi_scrap_take(mgi_scraps_t *scraps, size_t bytes);
void mgi_scrap_give(mgi_scraps_t *scraps, void *block);

void mgi_scraps_release(mgi_scraps_t *scraps);

#endif
