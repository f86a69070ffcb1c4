/* Public structs that begin with their size, so that the caller or the library may be older. */
#ifndef MGI_BASE_SIZED_H
#define MGI_BASE_SIZED_H

#include <mgi/mgi.h>

/* Copies the caller's struct into ours. Missing fields become zero; NULL selects all zeros. */
mgi_status_t mgi_sized_read(void *ours, size_t our_size, const void *theirs, const char *type);

/* Copies the fields that both sides know into the caller's struct. */
mgi_status_t mgi_sized_write(void *theirs, const void *ours, size_t our_size, const char *type);

#endif
