#include "base/atomic_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

/* A hidden name is a dot, the start of the file's name, MARK and random digits. */
#define MARK ".mgi-draft-"
#define RANDOM_DIGITS 16
#define KEPT_NAME_BYTES 200

#define MAX_LINKS 40
#define MAX_TRIES 8
#define ABANDONED_AFTER_S ((time_t)24 * 60 * 60)

static mgi_status_t cannot_write(const char *path)
{
    return mgi_fail(MGI_ERR_SYSTEM, "cannot write %s: %s", path, strerror(errno));
}

static bool fits(int length, size_t room)
{
    if ((size_t)length >= room)
        errno = ENAMETOOLONG;
    return (size_t)length < room;
}

/* The length of the path's folder, including the last slash. */
static int folder_bytes(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

static bool names_a_descriptor(const char *path)
{
    return strncmp(path, "/proc/", 6) == 0 || strncmp(path, "/dev/fd/", 8) == 0;
}

/* Resolves symbolic links, so that a link is kept even if its target does not exist yet. */
static bool follow_links(char *path)
{
    for (int i = 0; i < MAX_LINKS && !names_a_descriptor(path); i++) {
        char link[PATH_MAX];
        const ssize_t bytes = readlink(path, link, sizeof(link));
        if (bytes <= 0)
            break;
        const int kept = link[0] == '/' ? 0 : folder_bytes(path);
        const size_t room = (size_t)(PATH_MAX - kept);
        if (!fits(snprintf(path + kept, room, "%.*s", (int)bytes, link), room))
            return false;
    }
    return true;
}

static bool choose_hidden_name(mgi_atomic_file_t *atomic_file)
{
    const int folder = folder_bytes(atomic_file->path);
    uint64_t digits;
    return getrandom(&digits, sizeof(digits), 0) == sizeof(digits) &&
           fits(snprintf(atomic_file->hidden, PATH_MAX, "%.*s.%.*s" MARK "%0*" PRIx64, folder,
                         atomic_file->path, KEPT_NAME_BYTES, atomic_file->path + folder,
                         RANDOM_DIGITS, digits),
                PATH_MAX);
}

/*
 * On a mount with no locks, or with host-local ones, another rank's draft looks unlocked. So only a
 * draft of the same file is removed at once, and others after ABANDONED_AFTER_S.
 */
static bool is_abandoned(int descriptor, bool is_of_same_file)
{
    struct stat info;
    if (fstat(descriptor, &info) != 0 || !S_ISREG(info.st_mode) ||
        (flock(descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK))
        return false;
    return is_of_same_file || time(NULL) - info.st_mtime > ABANDONED_AFTER_S;
}

static void remove_abandoned(const char *folder, const char *own_name)
{
    const size_t tail = strlen(MARK) + RANDOM_DIGITS;
    DIR *list = opendir(folder);
    if (!list)
        return;
    for (const struct dirent *entry; (entry = readdir(list));) {
        const char *name = entry->d_name;
        const size_t bytes = strlen(name);
        if (name[0] != '.' || bytes <= tail ||
            strncmp(name + bytes - tail, MARK, strlen(MARK)) != 0)
            continue;
        const int descriptor =
            openat(dirfd(list), name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (descriptor < 0)
            continue;
        if (is_abandoned(descriptor, strncmp(name, own_name, bytes - RANDOM_DIGITS) == 0))
            unlinkat(dirfd(list), name, 0);
        close(descriptor);
    }
    closedir(list);
}

static int create_named(mgi_atomic_file_t *atomic_file, mode_t mode)
{
    for (int i = 0; i < MAX_TRIES && choose_hidden_name(atomic_file); i++) {
        const int descriptor =
            open(atomic_file->hidden, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        atomic_file->is_named = descriptor >= 0;
        if (descriptor < 0)
            break;
        /* Another writer may have removed the file as abandoned before it was locked. */
        if ((flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
            access(atomic_file->hidden, F_OK) == 0)
            return descriptor;
        unlink(atomic_file->hidden);
        close(descriptor);
    }
    return -1;
}

static int create(mgi_atomic_file_t *atomic_file, mode_t mode)
{
    char folder[PATH_MAX + 1];
    const int bytes = folder_bytes(atomic_file->path);
    snprintf(folder, sizeof(folder), "%.*s.", bytes, atomic_file->path);
    if (!choose_hidden_name(atomic_file))
        return -1;
    remove_abandoned(folder, atomic_file->hidden + bytes);

    /* A user who is not root can link an unnamed file only through /proc. */
    const int descriptor = access("/proc/self/fd", X_OK) == 0
                               ? open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, mode)
                               : -1;
    if (descriptor < 0)
        return create_named(atomic_file, mode);
    flock(descriptor, LOCK_EX | LOCK_NB); /* It briefly has a hidden name during commit. */
    return descriptor;
}

/* If the old file has no ACL, removes the one that the draft inherited from its folder. */
static bool copy_acl(int descriptor, const char *path, const char *attribute)
{
    char *acl = malloc(XATTR_SIZE_MAX);
    if (!acl)
        return false;
    const ssize_t bytes = getxattr(path, attribute, acl, XATTR_SIZE_MAX);
    const bool ok = bytes >= 0 ? fsetxattr(descriptor, attribute, acl, (size_t)bytes, 0) == 0
                    : errno == ENODATA
                        ? fremovexattr(descriptor, attribute) == 0 || errno == ENODATA
                        : errno == ENOTSUP;
    free(acl);
    return ok;
}

/* The draft starts as 0600, so a step that fails never widens access. */
static void copy_access(int descriptor, const char *path, const struct stat *old)
{
    mode_t mode = old->st_mode & ACCESSPERMS;
    const bool has_group = fchown(descriptor, old->st_uid, old->st_gid) == 0 ||
                           fchown(descriptor, (uid_t)-1, old->st_gid) == 0;
    /* The group bits would otherwise apply to users whom they were not meant for. */
    if (!has_group || !copy_acl(descriptor, path, "system.posix_acl_access"))
        mode &= ~(mode_t)S_IRWXG | (mode & S_IRWXO) << 3;
    fchmod(descriptor, mode);
    if (has_group) /* NFS 4 rewrites the ACL on chmod, so copy it afterwards. */
        copy_acl(descriptor, path, "system.nfs4_acl");
}

mgi_status_t mgi_atomic_file_open(mgi_atomic_file_t *atomic_file, const char *path)
{
    struct stat old;
    *atomic_file = (mgi_atomic_file_t){.replaces = stat(path, &old) == 0};
    if ((!atomic_file->replaces && errno != ENOENT) ||
        !fits(snprintf(atomic_file->path, PATH_MAX, "%s", path), PATH_MAX) ||
        !follow_links(atomic_file->path))
        return cannot_write(path);
    atomic_file->is_in_place =
        atomic_file->replaces && (!S_ISREG(old.st_mode) || names_a_descriptor(atomic_file->path));
    if (atomic_file->is_in_place) {
        atomic_file->file = fopen(path, "ae");
        return atomic_file->file ? MGI_OK : cannot_write(path);
    }

    const int descriptor = create(atomic_file, atomic_file->replaces ? 0600 : 0666);
    if (descriptor < 0)
        return cannot_write(path);
    if (atomic_file->replaces)
        copy_access(descriptor, atomic_file->path, &old);
    atomic_file->file = fdopen(descriptor, "w");
    if (atomic_file->file)
        return MGI_OK;
    const mgi_status_t status = cannot_write(path);
    close(descriptor);
    return status;
}

mgi_status_t mgi_atomic_file_flush(mgi_atomic_file_t *atomic_file)
{
    if (fflush(atomic_file->file) != 0 || ferror(atomic_file->file))
        return cannot_write(atomic_file->path);
    /* A crash must not lose both the old and new file, and NFS reports a full disk only on sync. */
    const bool must_sync =
        !atomic_file->is_in_place && (atomic_file->replaces || atomic_file->is_named);
    return !must_sync || fdatasync(fileno(atomic_file->file)) == 0 || errno == EINVAL
               ? MGI_OK
               : cannot_write(atomic_file->path);
}

mgi_status_t mgi_atomic_file_commit(mgi_atomic_file_t *atomic_file)
{
    if (atomic_file->is_in_place)
        return MGI_OK;
    if (!atomic_file->is_named) {
        char source[32];
        snprintf(source, sizeof(source), "/proc/self/fd/%d", fileno(atomic_file->file));
        if (linkat(AT_FDCWD, source, AT_FDCWD, atomic_file->path, AT_SYMLINK_FOLLOW) == 0)
            return MGI_OK;
        /* Only a rename replaces a file atomically. */
        if (errno != EEXIST ||
            linkat(AT_FDCWD, source, AT_FDCWD, atomic_file->hidden, AT_SYMLINK_FOLLOW) != 0)
            return cannot_write(atomic_file->path);
        atomic_file->is_named = true;
    }
    if (rename(atomic_file->hidden, atomic_file->path) != 0)
        return cannot_write(atomic_file->path);
    atomic_file->is_named = false;
    return MGI_OK;
}

void mgi_atomic_file_close(mgi_atomic_file_t *atomic_file)
{
    if (atomic_file->file)
        fclose(atomic_file->file);
    atomic_file->file = NULL;
    if (atomic_file->is_named)
        unlink(atomic_file->hidden);
    atomic_file->is_named = false;
}

mgi_status_t mgi_file_write(const char *path, const char *text)
{
    mgi_atomic_file_t atomic_file;
    mgi_status_t status = mgi_atomic_file_open(&atomic_file, path);
    if (status == MGI_OK)
        status = fputs(text, atomic_file.file) >= 0 ? mgi_atomic_file_flush(&atomic_file)
                                                    : cannot_write(path);
    if (status == MGI_OK)
        status = mgi_atomic_file_commit(&atomic_file);
    mgi_atomic_file_close(&atomic_file);
    return status;
}
