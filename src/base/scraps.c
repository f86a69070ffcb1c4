#include "base/scraps.h"

#include <stdalign.h>
#include <stdlib.h>

#define SMALLEST_BYTES ((size_t)128)

/* None are kept under ASan, which would then miss a use after free. */
#ifdef __SANITIZE_ADDRESS__
#define MOST_SPARE_BYTES 1
#else
#define MOST_SPARE_BYTES ((size_t)1 << 20)
#endif

typedef struct mgi_scrap {
    struct mgi_scrap *next;
    size_t size_class;
    alignas(max_align_t) char bytes[];
} scrap_t;

void *mgi_scrap_take(mgi_scraps_t *scraps, size_t bytes)
{
    size_t size_class = 0;
    while (size_class < MGI_SCRAP_CLASSES && SMALLEST_BYTES << size_class < bytes)
        size_class++;
    scrap_t *scrap = size_class < MGI_SCRAP_CLASSES ? scraps->spare[size_class] : NULL;
    if (scrap) {
        scraps->spare[size_class] = scrap->next;
        scraps->spare_bytes -= SMALLEST_BYTES << size_class;
    } else if ((scrap = malloc(sizeof(*scrap) + (size_class < MGI_SCRAP_CLASSES
                                                     ? SMALLEST_BYTES << size_class
                                                     : bytes)))) {
        scrap->size_class = size_class;
    }
    return scrap ? scrap->bytes : NULL;
}

void mgi_scrap_give(mgi_scraps_t *scraps, void *block)
{
    if (!block)
        return;
    scrap_t *scrap = (scrap_t *)((char *)block - offsetof(scrap_t, bytes));
    if (scrap->size_class == MGI_SCRAP_CLASSES ||
        scraps->spare_bytes + (SMALLEST_BYTES << scrap->size_class) > MOST_SPARE_BYTES) {
        free(scrap);
        return;
    }
    scrap->next = scraps->spare[scrap->size_class];
    scraps->spare[scrap->size_class] = scrap;
    scraps->spare_bytes += SMALLEST_BYTES << scrap->size_class;
}

void mgi_scraps_release(mgi_scraps_t *scraps)
{
    for (size_t size_class = 0; size_class < MGI_SCRAP_CLASSES; size_class++) {
        for (scrap_t *scrap = scraps->spare[size_class], *next; scrap; scrap = next) {
            next = scrap->next;
            free(scrap);
        }
    }
    *scraps = (mgi_scraps_t){0};
}
