# Compiles load.c again and again, as a build of many small files would, for SECONDS.
END := $(shell echo $$(($$(date +%s) + $(SECONDS))))

all: $(addprefix file,$(shell seq 200))

file%:
	@[ $$(date +%s) -ge $(END) ] || gcc -O1 -c -o /dev/null /opt/programs/load.c
