/* Public structs that begin with their own size, so that either side may be the older one. */
#ifndef MGI_BASE_SIZED_H
#define MGI_BASE_SIZED_H

#include <mgi/mgi.h>

/* Copies the caller's struct into ours. Fields that it lacks become zero; NULL lacks them all. */
mgi_status_t mgi_sized_read(void *ours, size_t our_size, const void *theirs, const char *type);

/* Copies the fields that both sides know into the caller's struct. */
mgi_status_t mgi_sized_write(void *theirs, const void *ours, size_t our_size, const char *type);

#endif
