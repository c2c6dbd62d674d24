// Typecheck checks a package and all that it imports for other platforms, in
// seconds. Compiling them takes a minute for each.
//
//	go run ./scripts/typecheck ./cmd/heirmq windows/amd64 linux/arm64
package main

import (
	"log"
	"os"
	"strings"

	"golang.org/x/tools/go/packages"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage: typecheck PACKAGE OS/ARCH...")
	}
	for _, target := range os.Args[2:] {
		system, architecture, _ := strings.Cut(target, "/")
		loaded, err := packages.Load(&packages.Config{
			Mode: packages.NeedName | packages.NeedImports | packages.NeedDeps | packages.NeedTypes | packages.NeedSyntax,
			Env:  append(os.Environ(), "CGO_ENABLED=0", "GOOS="+system, "GOARCH="+architecture),
		}, os.Args[1])
		if err != nil {
			log.Fatal(err)
		}
		if packages.PrintErrors(loaded) > 0 {
			log.Fatalf("%s does not build for %s", os.Args[1], target)
		}
	}
}
