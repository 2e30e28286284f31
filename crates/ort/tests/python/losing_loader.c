// Stands in for the Vulkan loader at REAL_LOADER. While LOSE_DEVICE is set, each submission reports a lost device.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { DEVICE_LOST = -4 };

typedef void *(*Lookup)(void *, const char *);
typedef int (*Submit)(void *, unsigned, const void *, void *);

static Lookup real_device_lookup;
static Submit real_submit;

static int submit(void *queue, unsigned count, const void *submits, void *fence) {
    return getenv("LOSE_DEVICE") ? DEVICE_LOST : real_submit(queue, count, submits, fence);
}

static void *device_lookup(void *device, const char *name) {
    void *found = real_device_lookup(device, name);
    return strcmp(name, "vkQueueSubmit") ? found : (real_submit = found, (void *)submit);
}

void *vkGetInstanceProcAddr(void *instance, const char *name) {
    Lookup real = dlsym(dlopen(getenv("REAL_LOADER"), RTLD_NOW), "vkGetInstanceProcAddr");
    void *found = real(instance, name);
    return strcmp(name, "vkGetDeviceProcAddr") ? found : (real_device_lookup = found, (void *)device_lookup);
}
