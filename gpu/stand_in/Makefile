# Builds the stand-in for the CUDA runtime:  make -C gpu/stand_in OUT=/absolute/folder LIBTORCH=…/site-packages/torch

# CUDA's headers come with PyTorch's wheels. A few of them are only in Triton's.
INCLUDES := $(addprefix -isystem $(LIBTORCH)/../,nvidia/cu13/include triton/backends/nvidia/include)
FLAGS := -std=c++17 -O1 -Wall -Wextra -shared -fPIC
SOURCES := machine.cpp runtime.cpp kernels.cpp

all: $(OUT)/libcuda.so.1 $(patsubst %,$(OUT)/without_%.so,event record_stream event_query)

# Under the driver's name, it is also what libtorch finds when it opens the driver.
$(OUT)/libcuda.so.1: $(SOURCES) machine.h | $(OUT)
	$(CXX) $(FLAGS) $(INCLUDES) -Wl,-soname,libcuda.so.1 $(SOURCES) -o $@

$(OUT)/without_%.so: without.cpp | $(OUT)
	$(CXX) $(FLAGS) -DWITHOUT_$* $< -o $@

$(OUT):
	mkdir -p $@
