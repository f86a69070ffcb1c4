mgi_python_tests()
