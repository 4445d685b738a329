#pragma once

// Due before the first product. The first call changes the environment for a moment, so no other
// thread may read it then.
void blas_prepare(void);
