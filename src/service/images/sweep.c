/* Collecting unused images. A sandbox or a snapshot has a pin of its own, and so needs none. */
#include "blobs/image_sweep.h"
#include "blobs/origins.h"
#include "image/caches.h"
#include "image/download.h"
#include "service/context.h"
#include "service/images/jobs.h"

void images_sweep(const struct context *context)
{
    tenant_images_sweep(context);
    origins_sweep(context->paths);
    downloads_sweep(context->paths);
    caches_sweep(context->paths);
    image_files_sweep(context->paths);
}
