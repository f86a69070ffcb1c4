/* A library with a thread-local block, to be loaded at run time. */
void *find_block(void *unused);

static _Thread_local char block[48];

void *find_block(void *unused __attribute__((unused)))
{
    return block;
}
