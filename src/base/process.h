/* Other processes, as /proc shows them. */
#ifndef MGI_BASE_PROCESS_H
#define MGI_BASE_PROCESS_H

#include <stddef.h>
#include <sys/types.h>

/* Reads the start of /proc/PID/`file` as a string. Returns its length, or 0 on failure. */
size_t mgi_process_read(pid_t process, const char *file, char *text, size_t room);

/* Returns 0 if the parent is unknown. */
pid_t mgi_process_parent(pid_t process);

#endif
