from aidge_onnx.cli import main

if __name__ == "__main__":
    main()
