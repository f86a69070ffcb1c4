/* Host memory that processes share. It is anonymous, so a killed process leaves nothing behind. */
#ifndef MGI_DEVICE_SHARED_H
#define MGI_DEVICE_SHARED_H

#include <mgi/mgi.h>

mgi_status_t mgi_shared_probe(void);
mgi_status_t mgi_shared_create(size_t bytes, int *descriptor);
mgi_status_t mgi_shared_map(int descriptor, size_t bytes, char **memory);
void mgi_shared_unmap(char *memory, size_t bytes);

#endif
