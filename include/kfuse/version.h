/* The version of these headers, for C and C++. The build takes the project's from here. */

#ifndef KFUSE_VERSION_H
#define KFUSE_VERSION_H

/* NOLINTBEGIN(modernize-macro-to-enum) */
#define KFUSE_VERSION_MAJOR 0
#define KFUSE_VERSION_MINOR 1
#define KFUSE_VERSION_PATCH 0
/* NOLINTEND(modernize-macro-to-enum) */

#endif
